# `cpack` in the build folder makes a Debian package.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Verbline project" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION
    "A RoCE v2 stack in user space, on UDP sockets or DPDK. It runs unmodified
libibverbs and librdmacm programs, and brings a C++ library and tools.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
file(CONFIGURE OUTPUT debian/triggers CONTENT "activate-noawait ldconfig\n")
file(CONFIGURE OUTPUT debian/shlibs CONTENT
     "libverbline @PROJECT_VERSION_MAJOR@ verbline (>= @PROJECT_VERSION@)
libverbline-preload @PROJECT_VERSION_MAJOR@ verbline (>= @PROJECT_VERSION@)\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/triggers
                                       ${PROJECT_BINARY_DIR}/debian/shlibs)
# The public headers include <infiniband/verbs.h>.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libibverbs-dev)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "librdmacm1, ibverbs-providers, libssl3")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "perftest, ibverbs-utils, dpdk, wireshark")
include(CPack)
