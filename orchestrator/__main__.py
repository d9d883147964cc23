from infersweep.orchestrator.cli import main

main()
