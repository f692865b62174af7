# find_package(armconv) gives armconv::armconv, the shared library, and armconv::armconv_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/armconv-targets.cmake)
