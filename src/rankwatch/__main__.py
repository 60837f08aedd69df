from rankwatch.cli.main import main

raise SystemExit(main())
