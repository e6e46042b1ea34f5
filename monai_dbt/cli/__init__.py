"""The ``monai-dbt`` command: arguments only."""
