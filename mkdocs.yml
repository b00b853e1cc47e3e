site_name: flwr-cardio
site_description: Federated, encrypted learning on cardiac cine MRI
copyright: Research software, not a medical device. Apache-2.0.
site_dir: build/manual
# So that the built pages also open straight from the disk.
use_directory_urls: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  # It would have every reader fetch a script from elsewhere. Pygments colours the code instead.
  highlightjs: false
  navigation_depth: 2

extra_css: [assets/manual.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 2
            docstring_section_style: list
            docstring_options: {returns_named_value: false, returns_multiple_items: false}
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]

nav:
  - Overview: index.md
  - Tutorials:
      - first-run.md
      - study.md
      - own-app.md
  - How-to guides:
      - data.md
      - measuring.md
      - running.md
      - training.md
      - tables.md
      - deployment.md
      - explanations.md
      - inference.md
      - anonymisation.md
      - encrypted-studies.md
      - physiology.md
      - vessels.md
  - Explanation:
      - architecture.md
      - security.md
      - privacy.md
      - imaging.md
      - quality.md
      - uncertainty.md
      - scores.md
      - phantom.md
  - Evidence:
      - results.md
      - benchmarks.md
      - papers.md
      - reproductions.md
  - Reference:
      - commands.md
      - settings.md
      - python.md
      - python-types.md
      - plugin.md
      - methods.md
      - glossary.md
