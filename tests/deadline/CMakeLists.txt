verbline_test(deadline SOURCES deadline_test.cpp ../transport/rig.cpp
              DEPENDS verbline_deadline verbline_engine LABELS core)
