"""The repository of crawled records. docs/data-format.md describes it.

Other packages use `data_directory.DataDirectory`, `writer.StoreWriter`, `catalogue.Catalogue` with
its partitions and entries, `compactor.open_compactor` and `verify.verify_store`. Only this package
accesses segment files and the catalogue's tables.
"""
