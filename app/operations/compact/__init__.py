"""The policy of `webatlas compact` and `webatlas remove`.

`compaction` runs a compaction, `quota` selects the pages to evict, `advice` decides whether a crawl
suggests compacting, and `removal` deletes pages. `webatlas.storage.repository.compactor` rewrites
the segments.
"""
