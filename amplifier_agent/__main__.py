from amplifier_agent.cli import main

main()
