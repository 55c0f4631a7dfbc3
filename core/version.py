"""The release version. The package metadata reads it from here."""

VERSION = "0.2.0"
