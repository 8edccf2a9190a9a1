from melmill.cli import main

raise SystemExit(main())
