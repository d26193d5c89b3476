# Manual pages (`make man`), the examples, and what the tests of the API and blkctl need.

MAN_PAGES := $(patsubst docs/man/%.scd,$(OUT)/man/%,$(wildcard docs/man/*.scd))
EXAMPLES := $(patsubst docs/%.c,$(OUT)/%,$(wildcard docs/examples/*.c))

.PHONY: man examples
man: $(MAN_PAGES)
examples: $(EXAMPLES)

$(OUT)/man/%: docs/man/%.scd | build/packages.ok
	@mkdir -p $(@D) && scdoc <$< >$@

$(EXAMPLES): $(OUT)/%: $(OUT)/obj/docs/%.o $(call library,vhost client base)
	@echo "LD $@" && $(LINK)

NEEDS_api += $(EXAMPLES)
NEEDS_blkctl += $(MAN_PAGES) $(NBD_PLUGIN)
ASAN_ONLY += tests/blkctl/% tests/fixtures/% %/test_sandboxes %/test_config %/test_route_table %/test_example %/test_confinement %/test_streams %/test_tcp
ASAN_ONLY += %/test_sizing %/test_ranges %/test_writers %/test_events
