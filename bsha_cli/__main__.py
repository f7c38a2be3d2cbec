from bsha_cli.cli.main import main

main(prog_name="bsha")
