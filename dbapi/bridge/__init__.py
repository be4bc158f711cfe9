"""A MySQL server over the driver, for BI tools. Its clients are not trusted."""
