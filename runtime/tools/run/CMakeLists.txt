add_executable(octavo-run batch.cpp files.cpp info.cpp jobs.cpp main.cpp process.cpp read_ahead.cpp video.cpp
                          y4m.cpp y4m_pipeline.cpp)
target_link_libraries(octavo-run PRIVATE octavo_tools_codecs octavo_tools_common octavo_worker_pool)
octavo_configure(octavo-run)
octavo_optimize_lightly(octavo-run)
