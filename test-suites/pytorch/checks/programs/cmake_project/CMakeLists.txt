cmake_minimum_required(VERSION 3.18)
project(application CXX)

find_package(Torch REQUIRED)
set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} ${TORCH_CXX_FLAGS}")
add_executable(application application.cpp)
# The package names the standard that its headers need, but does not pass it on.
get_target_property(standard torch CXX_STANDARD)
if(standard)
  set_property(TARGET application PROPERTY CXX_STANDARD ${standard})
endif()
target_link_libraries(application ${TORCH_LIBRARIES})
# What libtorch itself links to may be newer than the system's libraries, and is found when the program starts.
target_link_options(application PRIVATE LINKER:--allow-shlib-undefined)
