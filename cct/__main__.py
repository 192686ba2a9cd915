from cct.cli import app

app(prog_name="cct")
