"""Packaging. The top-level ``bundles/`` folder ships inside the package as ``monai_dbt/bundles``."""

from pathlib import Path

from setuptools import find_packages, setup

FEATURES = {
    "download": ["idc-index>=0.13"],
    "node": ["pynetdicom>=3.0"],
    "onnx": ["onnx", "onnxscript"],
    "review": ["flask>=3.1", "waitress>=3.0.1"],
}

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
        "": ["py.typed", "*.pyi", "templates/*", "static/*"],
        "monai_dbt.bundles": ["*/LICENSE", "*/configs/*", "*/docs/*", "starter/models/*"],
    },
    install_requires=[
        "filelock>=3.11",
        "fire",
        "highdicom>=0.28",
        "huggingface_hub",
        "imagecodecs",
        "itk",
        "jinja2",
        "lazy_loader",
        "matplotlib",
        "monai>=1.6,<1.7",  # A bundle's config is read through the internals of its parser.
        "nibabel",
        "numba",
        "numpy>=2",
        "openpyxl>=3.1",
        "openvino>=2026.5",
        "pandas>=2.2",
        "pillow>=10.1",
        "platformdirs",
        "pydantic>=2",
        "pydicom>=3",
        "pytorch-ignite>=0.5",
        "scipy",
        "tensorboard",
        "threadpoolctl",
        "timm",
        "torch>=2.11,<2.16",  # 2.16 has no torch.jit.interface, without which MONAI 1.6 cannot be imported.
        "torchvision>=0.26",
        "tqdm",
    ],
    extras_require={
        **FEATURES,
        "test": [
            *(name for names in FEATURES.values() for name in names),
            "hypothesis",
            "jsonschema",
            "onnxruntime",
            "playwright",
            "pylibjpeg",
            "pylibjpeg-openjpeg",
            "pytest",
            "pytest-xdist",
            "scikit-learn",
        ],
        "docs": ["mkdocs<2", "mkdocstrings[python]"],
        "tutorials": ["ipykernel", "nbclient"],
        "lint": ["import-linter", "mypy", "ruff"],
    },
    entry_points={"console_scripts": ["monai-dbt = monai_dbt.cli.main:main"]},
)
