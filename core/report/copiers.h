#pragma once

#include "report/status.h"
