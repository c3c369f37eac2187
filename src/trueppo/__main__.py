from trueppo.cli import main

raise SystemExit(main())
