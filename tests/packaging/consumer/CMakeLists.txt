cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C)

if(OCTAVO_URL)
  enable_language(CXX)
  include(FetchContent)
  FetchContent_Declare(octavo GIT_REPOSITORY ${OCTAVO_URL} GIT_TAG ${OCTAVO_COMMIT})
  FetchContent_MakeAvailable(octavo)
else()
  find_package(octavo 0.1 REQUIRED)
endif()

add_executable(consumer ../minimal.c)
target_link_libraries(consumer PRIVATE octavo::octavo)
