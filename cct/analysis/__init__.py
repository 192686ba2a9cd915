"""From records to the winner, the verdicts and the answer."""
