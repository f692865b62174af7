cmake_minimum_required(VERSION 3.18)
project(armconv VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
option(ARMCONV_WERROR "Treat warnings as errors" OFF)
option(ARMCONV_SANITIZE "Build for testing only: sanitizers, small limits, no checksum, AVX-512 tiles on any CPU" OFF)
option(ARMCONV_STATIC_RUNNER "Link armconv-run statically, so that it runs on any Linux" OFF)
option(ARMCONV_SMALL "Drop the code that is never called, and on aarch64 the portable kernels" ${ARMCONV_STATIC_RUNNER})
option(ARMCONV_FLOAT16 "Build the kernels that compute in float16; without them, every CPU uses float32" ON)
set(ARMCONV_STEPS "" CACHE STRING "Build only these steps of src/schema.h, such as Convolve;Softmax. Empty for all")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -fno-math-errno $<$<BOOL:${ARMCONV_WERROR}>:-Werror>
                    -Wno-psabi)
include_directories(include src kernels)
find_package(Threads REQUIRED)
if(CMAKE_SIZEOF_VOID_P EQUAL 4)
  add_compile_definitions(_FILE_OFFSET_BITS=64)
endif()

if(WIN32)
  # The C library of Windows cannot print a long double.
  add_compile_definitions(_FILE_OFFSET_BITS=64 __USE_MINGW_ANSI_STDIO=1 WIN32_LEAN_AND_MEAN ARMCONV_EXPORTS)
endif()

if(ARMCONV_STEPS)
  list(JOIN ARMCONV_STEPS "\",\"" names)
  add_compile_definitions("ARMCONV_STEPS=\"${names}\"")
endif()
if(ARMCONV_SMALL)
  add_compile_options(-ffunction-sections -fdata-sections)
  add_link_options(LINKER:$<IF:$<PLATFORM_ID:Darwin>,-dead_strip,--gc-sections>)
  # Only functions that an exception can pass through need tables for unwinding.
  add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-fno-unwind-tables;-fno-asynchronous-unwind-tables;-fno-dwarf2-cfi-asm>")
endif()
if(ARMCONV_SANITIZE)
  add_compile_definitions(ARMCONV_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
macro(add_steps target)
  add_library(${target} OBJECT ${ARGN})
  # Only the kernels are hot. Everything else rounds after every operation, so that all CPUs agree on it.
  target_compile_options(${target} PRIVATE -ffp-contract=off $<$<CONFIG:Release>:-O2>
                                           $<$<BOOL:${ARMCONV_SANITIZE}>:-fsanitize=fuzzer-no-link>)
  if(ARMCONV_STEPS)
    target_compile_options(${target} PRIVATE -Os -fno-rtti
                                             "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fmerge-functions>")
  endif()
  # Most of the time to compile a file goes to the schema's structs, so files are compiled together.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  list(APPEND objects $<TARGET_OBJECTS:${target}>)
endmacro()
add_steps(armconv_core ${sources})
if(WIN32) # Its headers define many common words.
  set_source_files_properties(src/system.cpp runner/disk.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

# Compile one source of kernels for an instruction set.
macro(add_kernels kind isa lanes registers)
  add_library(armconv_${kind}_${isa} OBJECT kernels/${kind}_kernels.cpp)
  target_compile_definitions(armconv_${kind}_${isa} PRIVATE ARMCONV_ISA=${isa} ARMCONV_LANES=${lanes}
                                                            ARMCONV_REGISTERS=${registers})
  set(flags ${ARGN})
  if(COMMAND respell_instruction_set) # A toolchain file may define it.
    respell_instruction_set(flags)
  endif()
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    # Clang moves arithmetic away from its loads until the registers spill.
    list(APPEND flags "SHELL:-mllvm -instcombine-code-sinking=false -mllvm -disable-machine-sink"
                      "SHELL:-mllvm -enable-misched=false")
  endif()
  # GCC's first scheduling pass hoists loads until the accumulators spill.
  target_compile_options(armconv_${kind}_${isa} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns> ${flags})
  list(APPEND objects $<TARGET_OBJECTS:armconv_${kind}_${isa}>)
endmacro()

macro(add_float_kernels)
  add_kernels(float ${ARGV} -ffp-contract=fast)
endmacro()

# The kernels of float16, and the steps that call them.
macro(add_float16)
  if(ARMCONV_FLOAT16)
    add_kernels(float16 ${ARGV} -ffp-contract=fast -DARMCONV_HALF)
    set(stages chain channelwise direct epilogue stage winograd)
    list(TRANSFORM stages REPLACE ".+" "src/steps/\\0.cpp")
    add_steps(armconv_float16_steps ${stages})
    target_compile_definitions(armconv_float16_steps PRIVATE ARMCONV_HALF)
    target_compile_definitions(armconv_core PRIVATE ARMCONV_HAS_HALF_STEPS)
  endif()
endmacro()

macro(add_int8_kernels)
  add_kernels(int8 ${ARGV} -ffp-contract=off)
endmacro()

# Every aarch64 CPU has NEON, so the small build leaves out the portable kernels there.
if(ARMCONV_SMALL AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set_source_files_properties(src/cpu.cpp PROPERTIES COMPILE_DEFINITIONS ARMCONV_NEON_ONLY)
else()
  add_float_kernels(generic 4 16 -DARMCONV_PORTABLE)
  add_int8_kernels(generic 4 16 -DARMCONV_PORTABLE)
  add_kernels(frame generic 4 16 -DARMCONV_PORTABLE)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(wide -mavx512f)
  if(ARMCONV_SANITIZE)
    set(wide -mavx2)
  endif()
  add_float_kernels(avx2 8 16 -mavx2 -mfma -mf16c)
  add_float_kernels(avx512 16 32 -mfma ${wide})
  add_float16(emulatedfp16 8 16 -mavx2 -mfma -mf16c)
  add_kernels(frame avx2 8 16 -mavx2 -mfma)
  add_kernels(frame avx512 16 32 -mfma ${wide})
  add_int8_kernels(avx2 8 16 -mavx2 -mfma)
  add_int8_kernels(emulatedvnni 8 16 -mavx2 -mfma -DARMCONV_VNNI)
  add_int8_kernels(avxvnni 8 16 -mavx2 -mfma -mavxvnni -DARMCONV_VNNI)
  add_int8_kernels(avx512vnni 16 32 -mfma -mavx512vl -mavx512bw -mavx512vnni -DARMCONV_VNNI)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(arm|aarch64)" AND CMAKE_SIZEOF_VOID_P EQUAL 4)
  # NEON flushes denormals here, so GCC uses it only if told that math may be unsafe. Nothing else may be.
  set(neon_floats -funsafe-math-optimizations -fno-associative-math -fno-reciprocal-math -fsigned-zeros
                  -ftrapping-math) # Without this last one, GCC still turns a division in a loop into a multiplication.
  add_float_kernels(neon 4 16 -march=armv7-a -mfpu=neon-vfpv4 "$<$<CXX_COMPILER_ID:GNU>:${neon_floats}>")
  add_kernels(frame neon 4 16 -march=armv7-a -mfpu=neon-vfpv4 -DARMCONV_PORTABLE)
  add_int8_kernels(neon 4 16 -march=armv7-a -mfpu=neon-vfpv4 -DARMCONV_PORTABLE)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_float_kernels(neon 4 32)
  add_int8_kernels(neon 4 32)
  add_kernels(frame neon 4 32)
  add_float16(fp16 8 32 -march=armv8.2-a+fp16)
  add_int8_kernels(dotprod 4 32 -march=armv8.2-a+dotprod -DARMCONV_PRODUCTS_ONLY)
  add_int8_kernels(i8mm 4 32 -march=armv8.2-a+dotprod+i8mm -DARMCONV_PRODUCTS_ONLY)
endif()

include(opencl/opencl.cmake)

add_library(armconv SHARED ${objects})
target_link_libraries(armconv PRIVATE Threads::Threads)
add_library(armconv_static STATIC ${objects})
target_link_libraries(armconv_static PRIVATE Threads::Threads)
set_target_properties(armconv_static PROPERTIES OUTPUT_NAME armconv)

file(GLOB runner_sources CONFIGURE_DEPENDS runner/*.cpp)
add_executable(armconv-run ${runner_sources})
target_compile_options(armconv-run PRIVATE $<$<CONFIG:Release>:-Os>)
set_target_properties(armconv-run PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(armconv-run PRIVATE armconv_static)
if(ARMCONV_STATIC_RUNNER)
  # The runner catches every exception, so it does without the large handler that would name an uncaught one.
  target_link_options(armconv-run PRIVATE -static LINKER:--undefined=abort
                                          LINKER:--defsym=_ZN9__gnu_cxx27__verbose_terminate_handlerEv=abort)
endif()
if(ARMCONV_ZIG)
  include(zig/linking.cmake)
endif()

if(ARMCONV_SANITIZE)
  include(checks/checks.cmake)
endif()

if(SKBUILD)
  install(TARGETS armconv LIBRARY DESTINATION armconv/lib COMPONENT wheel)
  install(TARGETS armconv-run RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
else()
  # A wheel cannot hold the links that a version brings.
  set_target_properties(armconv PROPERTIES VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
include(cmake/install.cmake)
