from exemplar_service.cli import main

main()
