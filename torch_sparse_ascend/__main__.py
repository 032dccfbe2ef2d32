from ._self_check.run import main

main()
