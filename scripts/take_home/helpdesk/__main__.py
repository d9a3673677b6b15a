from helpdesk.dev import main

main()
