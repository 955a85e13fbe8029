# The manual as a site. Build it with scripts/docs, which gathers the files into docs_dir and runs Zensical.
site_name: Orchestral for Python
site_description: Media-generation jobs across paid models, never lost and never silently paid for twice.
site_url: !ENV [SITE_URL, "http://localhost:8000/"]
docs_dir: build/manual
site_dir: site
use_directory_urls: false

# A new page also needs a line in llms.txt and a link in README.md.
nav:
  - Home: README.md
  - Tutorial:
      - docs/first-steps.md
      - docs/jobs.md
      - docs/metas.md
      - docs/paying-once.md
      - docs/testing.md
  - Guides:
      - Call models:
          - docs/providers.md
          - docs/adapters.md
      - Build pipelines:
          - docs/plans.md
          - docs/overrides.md
          - docs/agents.md
          - docs/packages.md
          - docs/from-typescript.md
      - Make and edit media:
          - docs/media.md
          - docs/timelines.md
          - docs/narrate.md
          - docs/product-video.md
      - Work from a shell:
          - docs/command-line.md
          - docs/configuration.md
          - docs/batches.md
          - docs/review.md
      - Run a service:
          - docs/paid-service.md
          - docs/web.md
          - docs/ag-ui.md
          - docs/mcp.md
          - docs/stores.md
          - docs/many-machines.md
          - docs/tracing.md
  - Reference:
      - API:
          - docs/api.md
          - docs/api/runtime.md
          - docs/api/core.md
          - docs/api/patterns.md
          - docs/api/adapters.md
          - docs/api/hosts.md
      - docs/catalog.md
      - docs/errors.md
      - docs/limits.md
      - docs/performance.md
      - docs/architecture.md
      - CHANGELOG.md

theme:
  font: false  # web fonts would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [docs/site.css]

# Only the syntax that a git host renders too.
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - llmstxt:
      full_output: llms-full.txt
      sections:
        Manual: [README.md, "docs/*.md", CHANGELOG.md]
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "^__call__$", "!^test_", "!^model_config$"]
            members_order: [__all__, source]
            group_by_category: false
            merge_init_into_class: true
            preload_modules: [orchestral_core]
            separate_signature: true
            line_length: 88
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
