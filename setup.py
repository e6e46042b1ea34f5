"""Packaging. The top-level ``bundles/`` folder ships inside the package as ``monai_dbt/bundles``."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="monai_dbt",
    version="0.1.0",
    description="Mass detection in digital breast tomosynthesis, on MONAI",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["monai_dbt*"]), "monai_dbt.bundles"],
    package_dir={"monai_dbt": "monai_dbt", "monai_dbt.bundles": "bundles"},
    package_data={
        "": ["py.typed", "*.pyi", "templates/*"],
        "monai_dbt.bundles": ["*/LICENSE", "*/configs/*", "*/docs/*"],
    },
    install_requires=[
        "filelock",
        "fire",
        "highdicom>=0.28",
        "imagecodecs",
        "itk",
        "jinja2",
        "lazy_loader",
        "matplotlib",
        "monai>=1.6",
        "nibabel",
        "numba",
        "numpy>=2",
        "pandas>=2.2",
        "pillow",
        "pydantic>=2",
        "pydicom>=3",
        "pytorch-ignite>=0.5",
        "scipy",
        "tensorboard",
        "timm",
        "torch>=2.11",
        "torchvision>=0.26",
        "tqdm",
    ],
    extras_require={
        "test": [
            "hypothesis",
            "jsonschema",
            "playwright",
            "pylibjpeg",
            "pylibjpeg-openjpeg",
            "pytest",
            "scikit-learn",
        ],
        "lint": ["import-linter", "mypy", "ruff"],
    },
    entry_points={"console_scripts": ["monai-dbt = monai_dbt.cli.main:main"]},
)
