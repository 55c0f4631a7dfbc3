"""Operations that span several packages: `build` and `compact`."""
