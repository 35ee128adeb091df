#pragma once

#include <gtest/gtest.h>

#include "transport/rig.hpp"

namespace verbline::test {

// A fixture that runs each of its tests in standard and in extended mode.
class BothModes : public Rig, public testing::TestWithParam<bool> {
 protected:
  BothModes() : Rig(GetParam(), GetParam()) {}

  void establish(const Options& options = {}) {
    connect(options);
    run_for(1ms);
    ASSERT_EQ(a.qp->is_extended(), GetParam());
    ASSERT_EQ(b.qp->is_extended(), GetParam());
  }
};

#define RUN_IN_BOTH_MODES(Suite)                     \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Bool(), \
                           [](const auto& mode) { return mode.param ? "Extended" : "Standard"; })

}  // namespace verbline::test
