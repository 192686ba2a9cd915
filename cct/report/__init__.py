"""`report.html`: a sweep's records as one page that needs no network and no script."""
