"""The bundles, shipped in the package so that ``monai-dbt train`` finds them."""
