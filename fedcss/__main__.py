"""`python -m fedcss`"""

from fedcss.cli import app

app(prog_name="fedcss")
