"""OFT's `/act` over HTTP. Needs no ROS."""
