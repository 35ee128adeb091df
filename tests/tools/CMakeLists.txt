verbline_test(tools SOURCES tools_test.cpp DEPENDS verbline_tool_parts)
verbline_script_test(perf perf_test.sh)
verbline_script_test(observe observe_test.sh)
