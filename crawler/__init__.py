"""The crawler: settings, the spider, crawl policy, downloading and the Redis frontier."""
