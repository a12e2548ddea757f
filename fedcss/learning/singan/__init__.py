"""SinGAN (Shaham et al., ICCV 2019), for many images at once."""
