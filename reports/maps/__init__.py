"""Site maps for a browser: their writer, and the front-end code that the web app shares."""
