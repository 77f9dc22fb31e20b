site_name: fedjax_sim
site_description: A fast, reproducible federated-learning simulator in JAX
strict: true
use_directory_urls: false  # so that site/index.html works without a server
hooks: [docs/hooks.py]
watch: [README.md, fedjax_sim]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
extra_css: [site.css]

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 1
            show_root_heading: true
            extensions: [docs/signatures.py]
            line_length: 90
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            docstring_section_style: list
            filters: ["!^_"]

nav:
  - Home: index.md
  - installing.md
  - coming-from-flower.md
  - Running:
      - config.md
      - runs.md
      - sweeps.md
      - claims.md
      - analysis.md
  - Data and models:
      - datasets.md
      - your-data.md
      - partitions.md
      - models.md
  - Algorithms:
      - choosing-an-algorithm.md
      - algorithms.md
      - personalisation.md
      - attacks.md
      - privacy.md
      - compression.md
      - protocols.md
      - devices.md
      - extending.md
      - writing-a-method.md
  - Background:
      - studies.md
      - speed.md
      - architecture.md
  - API reference:
      - fedjax_sim: reference/index.md
      - data: reference/data.md
      - partition: reference/partition.md
      - models: reference/models.md
      - algorithms: reference/algorithms.md
      - privacy: reference/privacy.md
      - compression: reference/compression.md
      - devices: reference/devices.md
      - analysis: reference/analysis.md
      - kernels: reference/kernels.md
