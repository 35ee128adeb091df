#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace verbline::tools {

using Json = nlohmann::ordered_json;

// Names on a host need not be UTF-8, and JSON must be. An indent of -1 gives one line.
inline std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace verbline::tools
