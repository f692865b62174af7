cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

find_package(armconv 0.1 REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE armconv::armconv)

add_executable(classify-static classify.c)
target_link_libraries(classify-static PRIVATE armconv::armconv_static)
