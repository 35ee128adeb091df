// These tests run on any device: VERBLINE_TEST_ADDR names an address of the one to use.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <verbline/verbline.hpp>

namespace verbline::test {

using namespace std::chrono_literals;

// Only a failing test waits this long.
inline constexpr auto patience = 30s;

inline std::string test_address() {
  if (const char* given = std::getenv("VERBLINE_TEST_ADDR")) return given;
  constexpr const char* own = "127.5.0.1";
  setenv("VERBLINE_ADDR", own, 1);
  return own;
}

class OnDevice : public testing::Test {
 protected:
  const std::string address = test_address();
  Device device = Device::open({.toward = address});
};

struct Pair {
  QueuePair near;
  QueuePair far;

  explicit Pair(const Device& device, const QueuePairOptions& options = {})
      : near(device, options), far(device, options) {
    near.connect(far.endpoint());
    far.connect(near.endpoint());
  }
};

// The status of a post, or if that succeeds of its completion.
inline Status::Code outcome(QueuePair& qp, const Work& work) {
  const Status posted = qp.post(work);
  return (posted.ok() ? qp.sends().wait(patience).status() : posted).code();
}

// The call must throw an Error whose cause holds `words`, and that has a remedy.
template <typename Call>
testing::AssertionResult refused(Call&& call, std::string_view words) {
  try {
    call();
  } catch (const Error& error) {
    const bool whole =
        error.what() == std::string(error.cause()) + "; " + std::string(error.remedy());
    if (whole && error.code() && !error.remedy().empty() &&
        error.cause().find(words) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "it said: " << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

}  // namespace verbline::test
