# PREFIX, DESTDIR and PROVIDERDIR reach the scripts through the environment; see docs/install.md.

.PHONY: install uninstall dist

# `make && sudo make install` must not build again: root may have no Rust, and would own the files.
BUILT_BY_USER = $(and $(SUDO_USER),$(wildcard target/release/libplait-fi.so))
BUILD_FIRST = $(if $(PLAIT_BUILD)$(BUILT_BY_USER),,all)

install: $(BUILD_FIRST)
	@packaging/install.sh install

uninstall:
	@packaging/install.sh uninstall

dist: $(BUILD_FIRST)
	@$(PREPARE) dist
	@packaging/dist.sh
