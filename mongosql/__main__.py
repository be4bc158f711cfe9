from mongosql.cli.main import main

main(prog_name="mongosql")
