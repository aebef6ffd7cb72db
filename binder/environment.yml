name: recon_kit
channels:
  - conda-forge
dependencies:
  - python=3.11
  - george>=0.4.3  # compiled, so that no C++ compiler is needed on any platform
  - pip
