# Cross-compile with Zig, which brings Clang, libc++ and the headers of every target's C library:
#   -DARMCONV_ZIG=/path/to/zig -DARMCONV_TARGET=aarch64-linux-gnu.2.17
# The target is in Zig's notation. `armconv kit` uses this file; docs/kits.md says what has been tested.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ARMCONV_ZIG ARMCONV_TARGET ARMCONV_CPU)
if(NOT ARMCONV_ZIG OR NOT ARMCONV_TARGET MATCHES "^(aarch64|arm|x86_64)-(linux|macos|windows)")
  message(FATAL_ERROR "Set ARMCONV_ZIG to the program, and ARMCONV_TARGET to a target such as aarch64-linux-musl")
endif()

set(CMAKE_SYSTEM_PROCESSOR ${CMAKE_MATCH_1})
set(system_linux Linux)
set(system_macos Darwin)
set(system_windows Windows)
set(CMAKE_SYSTEM_NAME ${system_${CMAKE_MATCH_2}})

set(ARMCONV_CPU baseline CACHE STRING "The oldest CPU that the library is to run on, as Zig's -mcpu")

# CMake wants a program for each tool.
function(wrap_zig variable tool)
  set(path ${CMAKE_BINARY_DIR}/zig/${tool})
  string(REPLACE "'" "'\\''" zig "${ARMCONV_ZIG}")
  list(JOIN ARGN " " options)
  file(WRITE ${path} "#!/bin/sh\nexec '${zig}' ${tool} ${options} \"$@\"\n")
  file(CHMOD ${path} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  set(${variable} ${path} CACHE FILEPATH "")
endfunction()
# Linked small, Zig's memcpy moves a byte at a time. Only those of glibc and macOS take its place.
if(ARMCONV_TARGET MATCHES "linux-gnu|macos")
  set(linking -Os)
else()
  set(linking -O2)
endif()
# Zig compiles libc++ anew for each way of linking, so CMake's own checks link as the library does.
wrap_zig(CMAKE_CXX_COMPILER c++ -target ${ARMCONV_TARGET} -mcpu=${ARMCONV_CPU} ${linking} -s)
wrap_zig(CMAKE_AR ar)
wrap_zig(CMAKE_RANLIB ranlib)

set(CMAKE_CXX_FLAGS_INIT "-fomit-frame-pointer -fno-asynchronous-unwind-tables")
set(CMAKE_EXE_LINKER_FLAGS_INIT ${linking})
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${linking})

# This machine's binary tools do not know the target.
set(CMAKE_STRIP "" CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "")
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON) # A kit has no links, which many ways of copying it would lose.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(ARMCONV_OPENCL OFF CACHE STRING "This machine's headers are not the target's")

# Zig takes an instruction set only as the features of one -mcpu, and by LLVM's names.
function(respell_instruction_set variable)
  set(cpu ${ARMCONV_CPU})
  set(features "")
  set(others "")
  foreach(flag ${${variable}})
    if(flag MATCHES "^-march=armv8\\.2-a(.*)")
      string(REPLACE "+fp16" "+fullfp16" extensions "${CMAKE_MATCH_1}")
      string(APPEND features +v8_2a${extensions})
    elseif(flag STREQUAL "-mfpu=neon-vfpv4")
      set(cpu generic+v7a+thumb2)
      string(APPEND features +neon+vfp4)
    elseif(flag MATCHES "^-m(avx.*|fma|f16c)$")
      string(APPEND features +${CMAKE_MATCH_1})
    elseif(NOT flag STREQUAL "-march=armv7-a")
      list(APPEND others ${flag})
    endif()
  endforeach()
  set(${variable} ${others} -mcpu=${cpu}${features} PARENT_SCOPE)
endfunction()
