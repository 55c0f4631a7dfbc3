"""The integration with Scrapy's engine. `factory` assembles a worker."""
