"""The add-on, which runs any Scrapy spider on the shared frontier by replacing its scheduler."""
