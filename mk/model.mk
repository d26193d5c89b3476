# The model checker links none of the product, so a sanitizer would only cost a build.
RELEASE_ONLY += tests/model/%
