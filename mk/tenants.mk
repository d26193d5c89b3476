# The tests of tenants. Those of reloads and shares are about threads, and so also run under TSan.
ASAN_ONLY += tests/tenants/test_isolation tests/tenants/test_quotas tests/tenants/test_sharing tests/tenants/test_tenants_file
