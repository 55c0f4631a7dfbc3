"""Entry points: the Python API, the command line, the web app and the demo."""
