cmake_minimum_required(VERSION 3.19...3.30)
project(batchfeed LANGUAGES CXX)

option(BATCHFEED_SANITIZE "Build with AddressSanitizer and UBSan, and add the fuzzers (Clang)" OFF)
option(BATCHFEED_THREAD_TEST "Build only tests/native/threads.cpp, with ThreadSanitizer" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)

if(BATCHFEED_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -O1 -gline-tables-only -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
elseif(BATCHFEED_THREAD_TEST)
  add_compile_options(-fsanitize=thread -O1 -gline-tables-only)
  add_link_options(-fsanitize=thread)
endif()

# The core knows nothing of Python; native/bindings/ alone does.
file(GLOB core_sources CONFIGURE_DEPENDS native/*/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/native/bindings/[^/]*$")
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC native)
target_link_libraries(core PUBLIC Threads::Threads)
# Without fused multiply-adds, the portable and the SIMD kernels round alike.
# GCC vectorises no loop with a choice between floats while it must preserve their traps.
target_compile_options(core PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno -fno-trapping-math)

# xxHash is a single header, which pyarrow's wheel carries. Nothing else of pyarrow is used.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import pyarrow; print(pyarrow.get_include(), end='')"
  OUTPUT_VARIABLE pyarrow_headers COMMAND_ERROR_IS_FATAL ANY)
set_property(SOURCE native/codecs/caches.cpp APPEND PROPERTY COMPILE_OPTIONS -isystem${pyarrow_headers})

if(BATCHFEED_THREAD_TEST)
  add_executable(threads tests/native/threads.cpp)
  target_link_libraries(threads PRIVATE core)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
if(SKBUILD_SABI_COMPONENT)  # as with -C wheel.py-api=cp312
  set(abi STABLE_ABI)
endif()
# Not FREE_THREADED: the bindings and the Python side rely on the GIL, so the module asks for it.
nanobind_add_module(_native ${abi} NB_STATIC NB_SUPPRESS_WARNINGS NOSTRIP NOMINSIZE ${binding_sources})
# Some bindings loop over rows, which nanobind's usual -Os makes slow.
target_compile_options(_native PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
target_link_libraries(_native PRIVATE core)
install(TARGETS _native LIBRARY DESTINATION batchfeed)

if(BATCHFEED_SANITIZE)
  # The glue is checked as well, but optimising it would take longer than running it.
  target_compile_options(_native PRIVATE -O0)
  target_precompile_headers(_native PRIVATE native/bindings/bindings.h)
  target_compile_options(nanobind-static PRIVATE -O0 -fno-sanitize=all)
  # One build serves the tests and the fuzzers, which need to see the parsers' branches.
  file(GLOB parsers CONFIGURE_DEPENDS native/codecs/*.cpp native/jpeg/*.cpp native/io/*.cpp native/records/*.cpp
    native/webp/container.cpp native/webp/parser.cpp native/webp/decoder.cpp)
  set_property(SOURCE ${parsers} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.cpp)
  # They hold our decoders against the reference libraries, which nothing else needs.
  foreach(source IN LISTS fuzzers)
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_link_libraries(fuzz_${name} PRIVATE core jpeg png webpdemux webp z -fsanitize=fuzzer)
  endforeach()
endif()
