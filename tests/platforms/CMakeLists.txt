add_executable(list-isas list_isas.cpp)
target_link_libraries(list-isas PRIVATE octavo_ops)
octavo_configure(list-isas)
