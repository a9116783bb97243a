from simplestrat.cli import main

raise SystemExit(main())
