import sys

from monai_dbt.cli.main import main

sys.exit(main())
