from ortmatrix._cli.main import main

main()
